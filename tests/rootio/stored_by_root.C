// Makes stored_by_root.root and its friend: all that ROOT stores beside plain bins and branches.
// ROOT then reads them back, and writes what it finds to stored_by_root.json.
// Run it in an empty folder, since it leaves a dictionary there: root -l -b -q stored_by_root.C
#include <Math/Vector4D.h>
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>
#include <TLorentzVector.h>

const int entries = 12;
const char *path = "stored_by_root.root";

void fill(TH1 &histogram, int count, bool weighted) {
  for (int i = 0; i < count; ++i) histogram.Fill(gRandom->Gaus(5, 3), weighted ? gRandom->Uniform(-1, 4) : 1);
}

void write_histograms() {
  auto buffered = [](TH1 &&histogram, bool weighted) {
    histogram.SetBuffer(100);
    fill(histogram, 40, weighted);
    histogram.Write();
  };
  const double edges[] = {0, 1, 4, 9};
  buffered(TH1D("buffered", "", 5, 0, 10), false);
  buffered(TH1F("buffered_weights", "", 3, edges), true);
  buffered(TH1I("buffered_integers", "", 5, 0, 10), true);
  for (int bins : {1, 2, 5, 10, 40}) buffered(TH1D(Form("own_range_%d", bins), "", bins, 0, 0), bins > 5);

  TH1D growing("growing", "", 4, 4, 6);
  growing.SetCanExtend(TH1::kAllAxes);
  buffered(std::move(growing), false);
  TH1D powers("powers_of_two", "", 8, 0, 0);
  powers.SetBit(TH1::kAutoBinPTwo);
  buffered(std::move(powers), false);
  TH1D half("half_buffered", "", 5, 0, 10);
  fill(half, 20, false);
  buffered(std::move(half), true);

  TH1D looked_at("looked_at", "", 5, 0, 10);
  looked_at.SetBuffer(100);
  fill(looked_at, 30, false);
  looked_at.Integral();  // The entries are now in both the bins and the buffer.
  looked_at.Write();

  TH1D plain("plain", "", 6, 0, 12);
  fill(plain, 60, true);
  auto copy = [&](const char *name) { return static_cast<TH1 *>(plain.Clone(name)); };
  auto labelled = copy("labelled"), reordered = copy("reordered"), zoomed = copy("zoomed"), normed = copy("normed");
  for (int bin = 1; bin <= 6; ++bin) {
    labelled->GetXaxis()->SetBinLabel(bin, Form("region %d", bin));
    reordered->GetXaxis()->SetBinLabel(bin, Form("region %d", 7 - bin));
  }
  zoomed->GetXaxis()->SetRange(2, 4);
  normed->SetNormFactor(1);
  for (auto histogram : {labelled, reordered, zoomed, normed}) histogram->Write();
  TH1C narrow("narrow", "", 2, 0, 2);
  narrow.Fill(0.5, -3);
  narrow.Write();

  TFolder folder("folder", "");
  folder.AddFolder("inner", "")->Add(copy("h"));
  folder.Write();
  TList list;
  list.Add(new TNamed("note", ""));
  list.Add(copy("h"));
  list.Write("list", TObject::kSingleKey);
}

// A friend with the branch `branch`, and an `x` that its owner's hides.
TTree *make_friend(const char *name, const char *branch, int size = entries) {
  auto tree = new TTree(name, "");
  double x;
  int event;
  tree->Branch(branch, &x);
  tree->Branch("x", &x);
  tree->Branch("event", &event);
  for (event = size - 1; event >= 0; --event) {
    x = gRandom->Rndm();
    tree->Fill();
  }
  tree->ResetBranchAddresses();
  return tree;
}

void write_trees(TFile &file) {
  TTree tree("events", "");
  int event;
  double x, pi = 3;
  Float16_t packed;
  std::vector<char> charge;
  std::vector<TLorentzVector> p4;
  std::vector<ROOT::Math::PtEtaPhiMVector> polar;
  std::vector<ROOT::Math::XYZTVector> cartesian;
  TClonesArray clones("TLorentzVector");
  tree.Branch("event", &event);
  tree.Branch("x", &x);
  tree.Branch("pi", &pi);
  tree.Branch("packed", &packed, "packed/f[0,10,8]");
  tree.Branch("p4", &p4);
  tree.Branch("Muon_p4", &polar);
  tree.Branch("electrons", &cartesian);
  tree.Branch("Tau", &clones);
  for (auto name : {"p4_charge", "Muon_charge", "electron_q", "Tau_charge"}) tree.Branch(name, &charge);

  auto model = ROOT::RNTupleModel::Create();
  auto sign = model->MakeField<char>("sign");
  auto signs = model->MakeField<std::array<char, 2>>("signs");
  auto byte = model->MakeField<std::uint8_t>("byte");
  auto maybe = model->MakeField<std::optional<float>>("maybe");
  auto either = model->MakeField<std::variant<int, float>>("either");
  auto charges = model->MakeField<ROOT::RVec<char>>("Muon_charge");
  auto vectors = model->MakeField<std::vector<ROOT::Math::PtEtaPhiMVector>>("Muon");
  auto truncated = std::make_unique<ROOT::RField<float>>("truncated");
  truncated->SetTruncated(14);
  model->AddField(std::move(truncated));
  auto rounded = model->GetDefaultEntry().GetPtr<float>("truncated");
  model->AddProjectedField(std::make_unique<ROOT::RField<char>>("projected"), [](auto &) { return "sign"; });
  auto writer = ROOT::RNTupleWriter::Append(std::move(model), "fields", file);

  for (event = 0; event < entries; ++event) {
    *rounded = packed = x = gRandom->Uniform(10);
    charge.clear(), p4.clear(), polar.clear(), cartesian.clear(), clones.Clear();
    for (int i = 0; i < event % 3; ++i) {
      polar.emplace_back(gRandom->Uniform(10, 50), gRandom->Gaus(), gRandom->Uniform(-3, 3), 1.5);
      cartesian.emplace_back(polar[i]);
      p4.emplace_back(polar[i].X(), polar[i].Y(), polar[i].Z(), polar[i].E());
      new (clones[i]) TLorentzVector(p4[i]);
      charge.push_back(i ? 1 : -1);
    }
    tree.Fill();
    *sign = event % 2 ? 1 : -1, *signs = {-2, *sign}, *byte = 200, *either = event;
    *maybe = event % 2 ? std::optional<float>(x) : std::nullopt;
    *charges = ROOT::RVec<char>(charge.begin(), charge.end()), *vectors = polar;
    writer->Fill();
    if (event == 4) writer->CommitCluster();
  }
  writer.reset();

  auto weighted = tree.CloneTree();
  weighted->SetName("weighted");
  weighted->SetWeight(0.25);

  auto annotated = make_friend("annotated", "noted");
  annotated->AddFriend("far", "stored_by_root_friend.root");
  annotated->GetUserInfo()->Add(new TRandom3(1));
  annotated->GetUserInfo()->Add(new TF1("function", "x"));
  tree.AddFriend(annotated);

  auto near = make_friend("near", "y"), indexed = make_friend("indexed", "by_index");
  near->SetWeight(7);
  near->SetAlias("y2", "2 * y");
  near->AddFriend(make_friend("second", "of_friend"));
  indexed->BuildIndex("event");
  tree.AddFriend("nick = near");
  tree.AddFriend("far", "stored_by_root_friend.root");
  tree.AddFriend(indexed);
  tree.AddFriend(make_friend("shorter", "few", 5));
  for (auto [name, text] : {std::pair{"shifted", "x + 1"}, {"nested", "shifted * y"}, {"x", "0"}, {"lumi", "139"},
                            {"vectors", "p4"}, {"energies", "p4.fE"}, {"good", "x > 3"}, {"ratio", "x / event"},
                            {"loop", "loop + 1"}})
    tree.SetAlias(name, text);
  file.Write();
}

template <class Numbers> std::string json(const Numbers &numbers) {
  std::string text;
  for (double number : numbers) text += Form(text.empty() ? "%.17g" : ", %.17g", number);
  return "[" + text + "]";
}

void write_answers() {
  TFile file(path);
  std::ofstream out("stored_by_root.json");
  auto separator = "{\"histograms\": {\n";
  for (std::string name : {"buffered", "buffered_weights", "buffered_integers", "own_range_1", "own_range_2",
                           "own_range_5", "own_range_10", "own_range_40", "growing", "half_buffered", "looked_at",
                           "labelled", "normed", "narrow", "folder/inner/h", "list/h"}) {
    auto h = name == "list/h"           ? (TH1 *)file.Get<TList>("list")->FindObject("h")
             : name == "folder/inner/h" ? (TH1 *)file.Get<TFolder>("folder")->FindObject("inner/h")
                                        : file.Get<TH1>(name.c_str());
    h->Integral();
    std::vector<double> edges{h->GetBinLowEdge(1)}, counts, variances;
    for (int bin = 1; bin <= h->GetNbinsX(); ++bin) {
      edges.push_back(h->GetBinLowEdge(bin + 1));
      counts.push_back(h->GetBinContent(bin));
      if (h->GetSumw2N()) variances.push_back(h->GetSumw2()->At(bin));
    }
    out << separator << "\"" << name << "\": [" << json(edges) << ", " << json(counts) << ", " << json(variances) << "]";
    separator = ",\n";
  }

  separator = "},\n\"drawn\": {\n";
  for (std::string text : {"weighted:x", "annotated:noted",
                           "events:x", "events:packed", "events:y", "events:nick.x", "events:near.x",
                           "events:z + far.x", "events:of_friend", "events:y2", "events:2 * shifted", "events:nested",
                           "events:lumi", "events:good * x", "events:vectors[1].fE", "events:energies[0]",
                           "events:p4[0].fE", "events:p4[1].fP.fX", "events:Sum$(p4.fE)", "events:Tau[0].fP.fY",
                           "events:Muon_p4[1].fCoordinates.fPt", "events:p4_charge[0]", "events:event & (1 << 2)"}) {
    auto tree = file.Get<TTree>(text.substr(0, text.find(':')).c_str());
    auto rows = tree->Draw(text.substr(text.find(':') + 1).c_str(), "", "goff");
    out << separator << "\"" << text << "\": [" << json(ROOT::RVecD(tree->GetV1(), rows)) << ", "
        << json(ROOT::RVecD(tree->GetW(), rows)) << "]";
    separator = ",\n";
  }

  separator = "},\n\"defined\": {\n";
  ROOT::RDataFrame frame("fields", path);
  for (std::string text : {"sign", "signs[0] * signs[1]", "byte", "truncated", "projected"}) {
    out << separator << "\"" << text << "\": " << json(*frame.Define("v", "double(" + text + ")").Take<double>("v"));
    separator = ",\n";
  }
  auto masses = frame.Filter("Muon.size() == 2").Define("v", "(Muon[0] + Muon[1]).M()").Take<double>("v");
  out << "},\n\"masses\": " << json(*masses) << "}\n";
}

void stored_by_root() {
  gInterpreter->GenerateDictionary("vector<TLorentzVector>;vector<ROOT::Math::PtEtaPhiMVector>",
                                   "vector;TLorentzVector.h;Math/Vector4D.h");
  TH1::AddDirectory(false);
  gRandom->SetSeed(1);
  {
    TFile file("stored_by_root_friend.root", "RECREATE");
    make_friend("far", "z")->Write();
  }
  {
    TFile file(path, "RECREATE");
    write_histograms();
    write_trees(file);
  }
  write_answers();
}
